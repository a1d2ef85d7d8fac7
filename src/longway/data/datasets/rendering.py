"""Rendering a scene of two objects with Mitsuba, and cropping each as a detector would."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from longway.errors import LongwayError

CROP = 28
_WIDTH, _HEIGHT, _FIELD_OF_VIEW = 430, 256, 49.0
_SIZES, _SAMPLES, _JITTER = (0.45, 0.7), 12_000, 0.06
#: gray, red, blue, green, brown, purple, cyan, yellow, orange, pink. The first eight are CLEVR's.
_COLOURS = (
    *((87, 87, 87), (173, 35, 35), (42, 75, 215), (29, 105, 20), (129, 74, 25)),
    *((129, 38, 192), (41, 208, 208), (255, 238, 51), (255, 165, 0), (255, 150, 200)),
)
_ARC = np.linspace(-math.pi / 2, math.pi / 2, 17)
_RING = np.linspace(-math.pi, math.pi, 17)
#: Each solid is a profile of (radius, height), turned about the vertical in so many sides.
_SOLIDS: tuple[tuple[Sequence[tuple[float, float]], int], ...] = (
    ([(0, 0), (1.1, 0), (1.1, 1.55), (0, 1.55)], 4),
    (list(zip(np.cos(_ARC), 1 + np.sin(_ARC), strict=True)), 32),
    ([(0, 0), (1.2, 0), (0, 1.7)], 3),
    ([(0, 0), (0.9, 0), (0.9, 1.8), (0, 1.8)], 32),
    ([(0, 0), (1.1, 0), (1.1, 1.7), (0, 1.7)], 3),
    ([(0, 0), (1, 0), (0, 2)], 32),
    (list(zip(0.9 + 0.28 * np.cos(_RING), 0.5 + 0.28 * np.sin(_RING), strict=True)), 32),
    ([(0, 0), (1.15, 0), (0, 1.9)], 4),
    ([(0, 0), (1.1, 0), (1.1, 1.7), (0, 1.7)], 10),
    ([(0, 0), (1.05, 1.25), (0.6, 1.7), (0, 1.7)], 8),
)
_STAR = 8

Points = NDArray[np.float64]


@cache
def _mitsuba() -> Any:
    try:
        import mitsuba
    except ImportError:
        raise LongwayError("rendering needs an extra: pip install '.[render]'.") from None
    mitsuba.set_variant("scalar_rgb")
    return mitsuba


def _solid(shape: int, turn: float) -> tuple[Points, NDArray[np.int64]]:
    """Vertices and triangles."""
    profile, sides = _SOLIDS[shape]
    radii, heights = np.array(profile, float).T[:, :, None]
    angles = turn + np.arange(sides) * 2 * math.pi / sides
    radii = radii * (np.where(np.arange(sides) % 2, 0.5, 1) if shape == _STAR else np.ones(sides))
    vertices = np.stack([radii * np.cos(angles), radii * np.sin(angles), heights + 0 * angles], -1)
    grid = np.arange(radii.size).reshape(radii.shape)
    a, b, c, d = grid[:-1], np.roll(grid, -1, 1)[:-1], np.roll(grid, -1, 1)[1:], grid[1:]
    return vertices.reshape(-1, 3), np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)


def _mesh(vertices: Points, faces: NDArray[np.int64], colour: int, metal: bool) -> Any:
    mi = _mitsuba()
    tint = {"type": "rgb", "value": [(channel / 255) ** 1.6 for channel in _COLOURS[colour]]}
    material = {"type": "diffuse", "reflectance": tint}
    if metal:
        material = {"type": "roughconductor", "alpha": 0.2, "specular_reflectance": tint}  # type: ignore[dict-item]
    properties = mi.Properties()
    properties["bsdf"] = mi.load_dict({"type": "twosided", "material": material})
    mesh = mi.Mesh("object", len(vertices), len(faces), props=properties)
    buffers = mi.traverse(mesh)
    buffers["vertex_positions"] = vertices.astype(np.float32).ravel()
    buffers["faces"] = faces.astype(np.uint32).ravel()
    buffers.update()
    return mesh


def _box(vertices: Points, eye: Points) -> Points:
    """Left, top, right and bottom in pixels, for a camera at `eye` that looks at the origin."""
    forward = -eye / np.linalg.norm(eye)
    right = np.cross(forward, [0, 0, 1])
    right /= np.linalg.norm(right)
    local = (vertices - eye) @ np.stack([right, np.cross(forward, right), forward], 1)
    focal = _WIDTH / 2 / math.tan(math.radians(_FIELD_OF_VIEW / 2))
    pixels = local[:, :2] / local[:, 2:] * focal + [_WIDTH / 2, _HEIGHT / 2]
    return np.concatenate([pixels.min(axis=0), pixels.max(axis=0)])


def _arrange(
    concepts: Sequence[int], eye: Points, random: np.random.Generator
) -> list[tuple[Points, NDArray[np.int64], Points]]:
    """Each object's vertices, faces and box. The boxes are in view and do not overlap."""
    while True:
        objects = []
        for shape in concepts[::2]:
            vertices, faces = _solid(shape, random.uniform(0, 2 * math.pi))
            vertices = vertices * random.choice(_SIZES) + [*random.uniform(-3, 3, 2), 0]
            objects.append((vertices, faces, _box(vertices, eye)))
        one, other = (box for _, _, box in objects)
        apart = (one[2:] < other[:2]).any() or (other[2:] < one[:2]).any()
        if apart and all(
            (b[:2] > 0).all() and (b[2:] < [_WIDTH, _HEIGHT]).all() for b in (one, other)
        ):
            return objects


def render_pair(concepts: Sequence[int], random: np.random.Generator) -> NDArray[np.uint8]:
    """Two crops, `(2, 3, 28, 28)`, of a scene with these (shape, colour, shape, colour).

    Materials, sizes, places, the camera and the lights are random. Only the crops are traced: each
    is its object's true box, with every edge moved at random in place of a detector's error.
    """
    mi = _mitsuba()
    eye = np.array([7.5, -6.5, 5.3]) + random.uniform(-0.5, 0.5, 3)
    objects = _arrange(concepts, eye, random)
    ground = {"type": "diffuse", "reflectance": {"type": "rgb", "value": 0.3}}
    parts: dict[str, Any] = {
        "ground": {
            "type": "rectangle",
            "to_world": mi.ScalarTransform4f().scale(50),
            "bsdf": ground,
        },
        "sky": {"type": "constant", "radiance": {"type": "rgb", "value": 0.35}},
    }
    for name, place, power in (("key", (6.4, -2.9, 6.3), 130), ("fill", (-4.7, -4, 4), 35)):
        position = (np.array(place) + random.uniform(-1, 1, 3)).tolist()
        parts[name] = {
            "type": "point",
            "position": position,
            "intensity": {"type": "rgb", "value": power},
        }
    for index, (vertices, faces, _) in enumerate(objects):
        parts[f"object{index}"] = _mesh(
            vertices, faces, concepts[2 * index + 1], random.random() < 0.5
        )
    scene = mi.load_dict(
        {"type": "scene", "integrator": {"type": "path", "max_depth": 3}, **parts}, parallel=False
    )
    crops = []
    for _, _, box in objects:
        box = box + np.tile(box[2:] - box[:2], 2) * random.uniform(-_JITTER, _JITTER, 4)
        left, top, right, bottom = box.clip(0, [_WIDTH, _HEIGHT] * 2).round().astype(int).tolist()
        film = {"type": "hdrfilm", "width": _WIDTH, "height": _HEIGHT, "rfilter": {"type": "box"}}
        film |= {
            "crop_offset_x": left,
            "crop_offset_y": top,
            "crop_width": right - left,
            "crop_height": bottom - top,
        }
        view = mi.ScalarTransform4f().look_at(eye.tolist(), [0, 0, 0], [0, 0, 1])
        camera = mi.load_dict(
            {"type": "perspective", "fov": _FIELD_OF_VIEW, "to_world": view, "film": film}
        )
        samples = math.ceil(_SAMPLES / ((right - left) * (bottom - top)))
        light = np.array(
            mi.render(scene, sensor=camera, spp=samples, seed=int(random.integers(2**20)))
        )
        channels = [
            Image.fromarray(channel).resize((CROP, CROP), Image.Resampling.BOX)
            for channel in light.transpose(2, 0, 1).clip(0, 2)
        ]
        crops.append(np.array(channels).clip(0, 1) ** (1 / 2.2) * 255)
    return np.stack(crops).round().astype(np.uint8)
