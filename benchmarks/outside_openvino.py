"""An exported file on OpenVINO, which needs an environment of its own. This file imports no ftalign.

It is given the ONNX file, and a .npz file of `boxes` (N, 4) and one picture for each. For each line on its input, it
fits those one a call, and prints a line: the points as JSON if it was asked for "points".
"""

import json
import sys

import numpy as np
import openvino


def main() -> None:
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(sys.argv[1], "CPU", settings).create_infer_request()
    with np.load(sys.argv[2]) as arrays:
        calls = [{"image": arrays[f"arr_{row}"], "boxes": box[None]} for row, box in enumerate(arrays["boxes"])]
    for line in sys.stdin:
        points = [request.infer(inputs, share_inputs=True)["points"] for inputs in calls]
        print(json.dumps(np.concatenate(points).tolist()) if line.strip() == "points" else "", flush=True)


if __name__ == "__main__":
    main()
