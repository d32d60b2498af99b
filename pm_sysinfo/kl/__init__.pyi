from .accumulator import Accumulator as Accumulator
from .anchors import likelihood_ratios as likelihood_ratios
from .estimates import goodness_of_fit as goodness_of_fit
from .estimates import minimum_distance as minimum_distance
from .estimates import profile as profile
from .likelihood import KLLikelihood as KLLikelihood
from .nearest import project as project
