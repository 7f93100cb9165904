"""An endless, seeded catalogue of toys, in which colour alone does not tell one from another.

Each block of 50 toys shares four palettes, and every fifth toy has an earlier one's shape in
another palette. Toys of one kind never share both shape and palette.
"""

from collections.abc import Callable
from typing import NamedTuple

from cribgen.meshes import Mesh
from cribgen.seeds import derive_rng
from cribgen.toys import animals, figures, rattles, textures, vehicles
from cribgen.toys.builder import ToyBuilder

VERSION = 1  # raise it with any change to a toy, so that older renders refuse to resume

# The function that builds each kind of toy. The names and their order decide the data. Their number
# is one more than a multiple of `_PALETTES_PER_BLOCK`, so that a kind recurs in the next palette.
KINDS: dict[str, Callable[[ToyBuilder], None]] = {
    "duck": animals.build_duck,
    "car": vehicles.build_car,
    "robot": figures.build_robot,
    "rattle": rattles.build_rattle,
    "elephant": animals.build_elephant,
    "plane": vehicles.build_plane,
    "teddy": animals.build_teddy,
    "fish": animals.build_fish,
    "train": vehicles.build_train,
    "stacker": rattles.build_stacker,
    "giraffe": animals.build_giraffe,
    "doll": figures.build_doll,
    "rocket": vehicles.build_rocket,
    "turtle": animals.build_turtle,
    "truck": vehicles.build_truck,
    "dog": animals.build_dog,
    "teether": rattles.build_teether,
    "helicopter": vehicles.build_helicopter,
    "rabbit": animals.build_rabbit,
    "dinosaur": animals.build_dinosaur,
    "boat": vehicles.build_boat,
    "clown": figures.build_clown,
    "snail": animals.build_snail,
    "top": rattles.build_top,
    "octopus": animals.build_octopus,
}
_BLOCK_SIZE = 50
_PALETTES_PER_BLOCK = 4


class Toy(NamedTuple):
    """An entry in the catalogue of toys.

    Attributes:
        seed: The catalogue's seed, which decides shapes, palettes and patterns.
        number: The toy's position in the catalogue, from 0.
    """

    seed: int
    number: int

    @property
    def reuses_shape(self) -> bool:
        """Whether it has the shape of the toy three places earlier, as every fifth toy does."""
        return self.number % 5 == 4

    @property
    def shape_index(self) -> int:
        """The index of its shape among the catalogue's distinct shapes."""
        index = self.number - self.number // 5
        return index - 3 if self.reuses_shape else index

    @property
    def palette_index(self) -> int:
        """The index of its palette, which is one of the four of its block."""
        first_in_block = self.number // _BLOCK_SIZE * _PALETTES_PER_BLOCK
        shift = 2 if self.reuses_shape else 0
        return first_in_block + (self.shape_index + shift) % _PALETTES_PER_BLOCK

    @property
    def kind(self) -> str:
        """Its key in `KINDS`, such as "duck"."""
        return list(KINDS)[self.shape_index % len(KINDS)]

    @property
    def name(self) -> str:
        """Its name in a data set, such as "duck-000"."""
        return f"{self.kind}-{self.number:03}"

    def build_mesh(self) -> Mesh:
        """Generate its textured mesh, which depends only on `seed` and `number`."""
        builder = ToyBuilder(derive_rng("shape", self.seed, self.shape_index))
        KINDS[self.kind](builder)
        palette = textures.make_palette(self.seed, self.palette_index)
        texture = textures.make_texture(palette, derive_rng("pattern", self.seed, self.number))
        return builder.to_mesh(texture)
