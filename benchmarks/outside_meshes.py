"""MediaPipe's Python runs this file: from an .npz of grey pictures to one of their faces' (n, 468, 2) meshes."""

import sys

import mediapipe
import numpy as np


def main() -> None:
    face_mesh, meshes = mediapipe.solutions.face_mesh.FaceMesh(static_image_mode=True, max_num_faces=4), []
    for picture in np.load(sys.argv[1]).values():
        faces = face_mesh.process(np.dstack([picture] * 3)).multi_face_landmarks or ()
        fractions = np.array([[(point.x, point.y) for point in face.landmark] for face in faces])
        meshes.append(fractions.reshape(-1, 468, 2) * picture.shape[::-1])
    np.savez(sys.argv[2], *meshes)


if __name__ == "__main__":
    main()
