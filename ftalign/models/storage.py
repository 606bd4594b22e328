"""The kinds and keys of a model file.

They belong to the format, and stay when a class or a field is renamed. Keys pair with fields by their order, and are
left out where a field has its default. Any other change of the fields needs a new version and a migration.
"""

from os import PathLike

from ftalign.io.model_file import Kind, Schema, read_records, write_records
from ftalign.models.detector.boosted import CascadeDetector
from ftalign.models.detector.cascade import Cascade
from ftalign.models.detector.convnet import ConvNet, Convolution
from ftalign.models.detector.network import NetworkDetector
from ftalign.models.detector.scanner import Scanner
from ftalign.models.detector.verifier import Verifier
from ftalign.models.detector.whole_picture import WholePicture
from ftalign.models.features import OrientationCells
from ftalign.models.haar import HaarClassifier
from ftalign.models.hierarchy.confidence_maps import ChannelMap, PointClassifiers
from ftalign.models.hierarchy.network import Centring, Hierarchy, NetworkLayer
from ftalign.models.hybrid import DescriptorSampler, Experts, FeatureMap, Hybrid, Layer, Regressor, Stage
from ftalign.models.model import Model
from ftalign.models.parts import PartRegression, Parts, PartSearch, Patch
from ftalign.models.provenance import Provenance
from ftalign.models.quality.estimate import ErrorModel, QualityModel
from ftalign.models.quality.second_look import SecondLook
from ftalign.models.turned import HeadPoseModel, TurnedCascade
from ftalign.shapes.layout import Layout

SCHEMA: Schema = {
    "model": Kind(
        Model,
        "method layout landmarks second_look quality detector provenance "
        "max_objects turned head_pose two_sided grey_weights",
    ),
    "layout": Kind(Layout, "names mirror_pairs normaliser contours parts five_points curves optional"),
    "provenance": Kind(Provenance, "data terms settings"),
    "orientation_cells": Kind(OrientationCells, "cell mixing"),
    "hybrid": Kind(Hybrid, "mean layers"),
    "hybrid_layer": Kind(Layer, "feature_map stages"),
    "feature_map": Kind(FeatureMap, "cells orientations width patches border"),
    "stage": Kind(Stage, "sampler experts regressor"),
    "descriptor_sampler": Kind(DescriptorSampler, "merge grid level"),
    "experts": Kind(Experts, "weights bias votes"),
    "regressor": Kind(Regressor, "encoder shape_encoder code_bias anchors anchor_bias decoder bias"),
    "parts": Kind(Parts, "mean names members slots rolls search passes"),
    "part_search": Kind(PartSearch, "patch windows basis means whitening background parents offsets penalties"),
    "phog_patch": Kind(Patch, "width levels bins steps cell root"),
    "part_regression": Kind(PartRegression, "patch smoothing smoothing_bias weights bias"),
    "hierarchy": Kind(Hierarchy, "mean basis label_bias centring layers"),
    "centring": Kind(Centring, "classifiers rolls temperature"),
    "hierarchy_layer": Kind(NetworkLayer, "merge inherit classifiers radii temperature prior alpha"),
    "point_classifiers": Kind(PointClassifiers, "channels learners search"),
    "channel_map": Kind(ChannelMap, "cells orientations stride window"),
    "quality": Kind(QualityModel, "errors fit_weights point_weights fit_tolerance point_tolerance view_weights"),
    "error_model": Kind(ErrorModel, "experts weights bias median_log_errors view_weights view_bias"),
    "second_look": Kind(SecondLook, "model errors threshold"),
    "turned_cascade": Kind(TurnedCascade, "model quality yaw_weights border"),
    "head_pose": Kind(HeadPoseModel, "expert"),
    "cascade_detector": Kind(
        CascadeDetector, "scanner cascade verifier calibration box_transform min_size rotations provenance"
    ),
    "scanner": Kind(Scanner, "orientations window box_cells scales_per_octave"),
    "cascade": Kind(Cascade, "stages"),
    "haar_classifier": Kind(HaarClassifier, "corners weights low scale tables threshold"),
    "verifier": Kind(Verifier, "aligner sampler head"),
    "network_detector": Kind(
        NetworkDetector, "proposer threshold refiner calibration box_transform min_size rotations provenance"
    ),
    "convnet": Kind(ConvNet, "layers"),
    "convolution": Kind(Convolution, "weight bias stride padding"),
    "whole_picture": Kind(WholePicture, "box_transform"),
}


def write_model(model: object, path: str | PathLike[str]) -> None:
    write_records(model, path, SCHEMA)


def read_model[Stored](path: str | PathLike[str], expected: type[Stored]) -> Stored:
    return read_records(path, expected, SCHEMA)
