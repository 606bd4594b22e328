"""Kinds of file that people have and ftalign does not read, each with what to do about it."""

from pathlib import PurePath

CAMERA_RAW = (".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".dng", ".orf", ".raf", ".rw2", ".pef", ".srw", ".3fr")
SLICE = "save the slice as PNG, TIFF or DICOM"
KINDS = {
    (".h5", ".hdf5"): (
        "an HDF5 file, as DeepLabCut and SLEAP write",
        "use the CSV file of the same name, which DeepLabCut saves beside it, or make one with "
        "pandas.read_hdf(name).to_csv(...)",
    ),
    (".slp",): ("a SLEAP project", "export its labels as COCO or Ultralytics YOLO, for example with sleap-io"),
    (".xlsx", ".xlsm", ".xls", ".ods", ".numbers"): ("a spreadsheet workbook", "save the sheet as CSV (UTF-8)"),
    (".parquet", ".feather"): ("a binary table", "save it as CSV"),
    (".mat",): ("a MATLAB file", "save its points as CSV, or load them and call ftalign.Dataset"),
    (".npy", ".npz", ".pkl", ".pickle"): (
        "a file of Python's data",
        "load it, and pass its arrays to ftalign in Python",
    ),
    (".nts", ".dta"): ("an NTSYS file", "save it as TPS, with IMAGE lines, for example with tpsUtil"),
    (".fcsv", ".mrk.json"): ("a file of 3D Slicer's markups", "save the points as CSV, in the pixels of 2D pictures"),
    (".roi",): ("an ImageJ selection", "measure its points, and save the results as CSV"),
    (".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar"): ("an archive", "unpack it"),
    (".nii", ".nii.gz"): ("a NIfTI volume", SLICE),
    (".nrrd", ".mha", ".mhd"): ("a medical volume", SLICE),
    (".czi", ".nd2", ".lif", ".oib", ".vsi"): ("a microscope's own file", "export it as TIFF, for example with Fiji"),
    CAMERA_RAW: ("a camera raw file", "develop it to JPEG or TIFF"),
    (".pdf", ".svg"): ("a document or drawing", "export it as PNG"),
    (".jxl", ".exr"): ("a JPEG XL or OpenEXR picture", "save it as PNG or TIFF"),
    (".mp4", ".mov", ".mkv", ".avi", ".webm", ".m4v", ".mpg", ".wmv"): ("a video", "`ftalign track` reads those"),
}


def refusal(kind: str, remedy: str) -> str:
    return f"is {kind}, which cannot be read here; {remedy}"


def unsupported(name: str | PurePath) -> str | None:
    """What a file with this name's ending is, and the remedy, if it is of such a kind."""
    lowered = str(name).lower()
    return next((refusal(*words) for endings, words in KINDS.items() if lowered.endswith(endings)), None)
