"""A model in words."""

from ftalign.models.detector import Detector, WholePicture
from ftalign.models.model import Model

FREE = "the shipped detector's terms do not apply"


def describe_model(model: Model) -> dict[str, str]:
    layout, assessor, detector = model.layout, model.assessor, model.detector
    tolerances = f"fit {assessor.fit_tolerance:.1%} and point {assessor.point_tolerance:.1%}"
    lines = {
        "method": f"{model.method}, {len(layout)} points",
        "tolerances": f"{tolerances} of {layout.normaliser_name()}",
        "landmark data": model.provenance.data,
        "landmark terms": model.provenance.terms,
        "detector": f"none, so calls need boxes; {FREE}",
    }
    if isinstance(detector, WholePicture):
        lines["detector"] = f"the whole picture is taken as one object; {FREE}"
    elif isinstance(detector, Detector):
        own = detector.provenance.settings.get("own_objects")
        lines["detector"] = (
            f"trained on {detector.provenance.data}; finds objects from {detector.min_size:g} pixels wide"
        )
        advice = FREE if own else "to be free of them, train with --detector boosted, whole or none"
        lines["detector terms"] = f"{detector.provenance.terms}; {advice}"
    return lines
