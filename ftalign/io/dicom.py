"""DICOM files, through pydicom, which is an extra."""

import math
import warnings
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import torch

from ftalign.io.depth import scaled_to_bytes

if TYPE_CHECKING:
    from pydicom import Dataset

# In the patient, if the picture was calibrated; else on the detector, or on the scanned film.
SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing")
# Pixels whose sides differ by less than this share are square.
SQUARE = 0.002


class DicomError(ValueError):
    """A sound file that cannot be used. The message follows its name."""


def read_header(source: BinaryIO, with_pixels: bool = False) -> Dataset:
    """Of a file that holds one picture."""
    try:
        import pydicom
    except ImportError:
        raise DicomError("is DICOM, which needs an extra: pip install 'ftalign[dicom]'") from None
    # Older files lack the preamble, and with it the statement of their encoding.
    header = pydicom.dcmread(source, stop_before_pixels=not with_pixels, force=True)
    if not (header.get("Rows") and header.get("Columns")):
        kind = getattr(header.get("SOPClassUID"), "name", None)
        raise DicomError(f"holds no picture, only DICOM's {kind}" if kind else "not DICOM, or its header is damaged")
    if (frames := int(header.get("NumberOfFrames") or 1)) > 1:
        raise DicomError(f"is a multi-frame DICOM file of {frames} frames; save the frame to use as a file of its own")
    if "TransferSyntaxUID" not in header.file_meta:
        implicit, little = header.original_encoding
        explicit = pydicom.uid.ExplicitVRLittleEndian if little else pydicom.uid.ExplicitVRBigEndian
        header.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if implicit else explicit
    return header


def pixel_spacing(header: Dataset) -> float | None:
    """Millimetres a pixel, if that is stated and holds in both directions."""
    places = [header, *_in_groups(header, "PixelMeasuresSequence")]
    stated = (np.ravel(place.get(name) or []).astype(float) for name in SPACINGS for place in places)
    down, across = next((sides[[0, -1]] for sides in stated if len(sides) and 0 < sides.min() < math.inf), (0, 0))
    if not math.isclose(down, across, rel_tol=SQUARE):
        warnings.warn(f"DICOM pictures of unequal pixel spacing ({across:g} x {down:g} mm) get no scale", stacklevel=1)
        return None
    return float(down + across) / 2 or None


def _in_groups(header: Dataset, sequence: str) -> list[Dataset]:
    """Enhanced files keep there what others state directly."""
    groups = (header.get(f"{kind}FunctionalGroupsSequence") or () for kind in ("PerFrame", "Shared"))
    return [item for items in groups for group in items for item in group.get(sequence) or ()]


def decode(header: Dataset) -> np.ndarray:
    """(H, W) or (H, W, 3) uint8, with white for what a viewer shows as white. Stored windows are not applied."""
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    values = stored = _stored_values(header)
    if (kind := header.get("PhotometricInterpretation")) == "PALETTE COLOR":
        values = apply_color_lut(stored, header)[..., :3]
    elif stored.ndim == 2:
        values = apply_modality_lut(stored, next(iter(_in_groups(header, "PixelValueTransformationSequence")), header))
        values = stored if np.array_equal(values, stored) else values
    is_bytes = values.dtype == np.uint8 and header.get("BitsStored", 8) >= 8
    values = values.astype(np.float32)
    if kind == "MONOCHROME1":
        values = (2 ** header.get("BitsStored", 0) - 1) - values
    if is_bytes:
        return values.astype(np.uint8)
    # The corners round a CT's disc lie far below air, and would use up half of the tones.
    if isinstance(padding := header.get("PixelPaddingValue"), int) and values.shape == stored.shape:
        values[(stored == padding) & (values == values.min())] = np.nan
    return scaled_to_bytes(torch.from_numpy(np.atleast_3d(values))).numpy().reshape(values.shape)


def _stored_values(header: Any) -> np.ndarray:
    try:
        return header.pixel_array
    except (RuntimeError, NotImplementedError) as error:
        raise DicomError(
            f"its pixels are compressed as {header.file_meta.TransferSyntaxUID.name}, and no installed decoder reads "
            "them; unless they are damaged, pip install 'pylibjpeg[all]' or python-gdcm, or save the file uncompressed"
        ) from error
