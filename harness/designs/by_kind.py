"""The design of each kind of study."""

from ctxgate.harness.designs.context.design import ContextDesign
from ctxgate.harness.designs.contract import Design
from ctxgate.harness.designs.pairs import PairsDesign

DESIGNS: dict[str, type[Design]] = {"context": ContextDesign, "pairs": PairsDesign}
