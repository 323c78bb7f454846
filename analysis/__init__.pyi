from .regression.answer import Analysis as Analysis
from .regression.effect import Effect as Effect
from .regression.intervals import Estimate as Estimate
