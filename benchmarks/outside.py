"""Peers that need an environment of their own. That environment's Python runs this file, which imports no ftalign.

It is given a .npy file of grey photos. For each peer's name on its input, it runs that peer on them and prints the
number of faces found.
"""

import sys
from typing import Any

import cv2
import mediapipe
import numpy as np


def main() -> None:
    cv2.setNumThreads(1)
    photos = np.load(sys.argv[1])
    coloured = [cv2.cvtColor(photo, cv2.COLOR_GRAY2RGB) for photo in photos]
    mesh = mediapipe.solutions.face_mesh.FaceMesh(static_image_mode=True)
    opencv_4: Any = cv2  # Version 5 has no cascades.
    haar = opencv_4.CascadeClassifier(opencv_4.data.haarcascades + "haarcascade_frontalface_alt2.xml")
    peers = {
        "MediaPipe": lambda: [mesh.process(photo).multi_face_landmarks or () for photo in coloured],
        "Haar": lambda: [haar.detectMultiScale(photo, minSize=(80, 80)) for photo in photos],
    }
    for line in sys.stdin:
        print(sum(map(len, peers[line.strip()]())), flush=True)


if __name__ == "__main__":
    main()
