"""An endless, seeded catalogue of toys, in which colour alone does not tell one from another.

Each run of 50 toys shares four palettes, and every fifth toy has an earlier one's shape in another
palette. Toys of one kind never share both.
"""

from typing import NamedTuple

from cribgen.meshes import Mesh
from cribgen.seeds import generator
from cribgen.toys import animals, figures, paint, rattles, vehicles
from cribgen.toys.kit import Kit

VERSION = 1  # raise it with any change to a toy, so that a render does not resume with other ones

# One more than a multiple of the palettes in a run, so that a kind returns in the next palette.
KINDS = (
    *(animals.duck, vehicles.car, figures.robot, rattles.rattle, animals.elephant),
    *(vehicles.plane, animals.teddy, animals.fish, vehicles.train, rattles.stacker),
    *(animals.giraffe, figures.doll, vehicles.rocket, animals.turtle, vehicles.truck),
    *(animals.dog, rattles.teether, vehicles.helicopter, animals.rabbit, animals.dinosaur),
    *(vehicles.boat, figures.clown, animals.snail, rattles.top, animals.octopus),
)
_RUN, _PALETTES = 50, 4


class Toy(NamedTuple):
    seed: int
    number: int

    @property
    def is_twin(self) -> bool:
        return self.number % 5 == 4

    @property
    def shape(self) -> int:
        return self.number - self.number // 5 - 3 * self.is_twin

    @property
    def palette(self) -> int:
        return self.number // _RUN * _PALETTES + (self.shape + 2 * self.is_twin) % _PALETTES

    @property
    def kind(self) -> str:
        return KINDS[self.shape % len(KINDS)].__name__

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.number:03}"

    def mesh(self) -> Mesh:
        kit = Kit(generator("shape", self.seed, self.shape))
        KINDS[self.shape % len(KINDS)](kit)
        colours = paint.palette(self.seed, self.palette)
        return kit.mesh(paint.texture(colours, generator("pattern", self.seed, self.number)))
