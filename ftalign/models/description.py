"""A model in words."""

from ftalign.models.detector.network import NetworkDetector
from ftalign.models.detector.whole_picture import WholePicture
from ftalign.models.model import Detector, Model

FREE = "the shipped detector's terms do not apply"


def describe_model(model: Model) -> dict[str, str]:
    layout, quality, detector = model.layout, model.quality, model.detector
    tolerances = f"fit {quality.fit_tolerance:.1%} and point {quality.point_tolerance:.1%}"
    learned = {"visibility": model.has_visibility, "head pose": model.has_head_pose}
    lines = {
        "method": f"{model.method}, {len(layout)} points",
        "also gives": ", ".join(name for name, has in learned.items() if has) or "nothing more",
        "tolerances": f"{tolerances} of {layout.normaliser_name()}",
        "landmark data": model.provenance.data,
        "landmark terms": model.provenance.terms,
        "detector": f"none, so calls need boxes; {FREE}",
    }
    habits = {
        "one object a picture at most": model.max_objects == 1,
        "objects that face either way": model.two_sided,
        "colour pictures": model.grey_weights is not None,
    }
    if any(habits.values()):
        lines["expects"] = "; ".join(name for name, holds in habits.items() if holds)
    if isinstance(detector, WholePicture):
        lines["detector"] = f"the whole picture is taken as one object; {FREE}"
    elif isinstance(detector, Detector):
        kind = "a network" if isinstance(detector, NetworkDetector) else "a boosted cascade"
        of_own_objects = detector.provenance.settings.get("own_objects")
        lines["detector"] = (
            f"{kind} trained on {detector.provenance.data}; finds objects from {detector.min_size:g} pixels wide"
        )
        advice = FREE if of_own_objects else "to be free of them, train with --detector boosted, whole or none"
        lines["detector terms"] = f"{detector.provenance.terms}; {advice}"
    return lines
