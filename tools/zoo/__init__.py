"""Real models and photos to test and time the compiler with, cached outside the repository.

model = zoo.MODELS["resnet50"]
executable = glowpy.compile(model.path(), shapes=model.shapes, dims=model.dims)
outputs = executable.run(model.inputs(seed=0))
"""

from tools.zoo.cache import ZooError
from tools.zoo.models import HEADLINE, MODELS, WHOLE, Model
from tools.zoo.photos import imagenet_photos, photo_paths

__all__ = [
    "HEADLINE",
    "MODELS",
    "WHOLE",
    "Model",
    "ZooError",
    "imagenet_photos",
    "photo_paths",
]
