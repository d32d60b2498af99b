from .components import Level as Level
from .components import Noise as Noise
from .distribution import StateSpace as StateSpace
from .smoother import Smoothing as Smoothing
from .smoother import kalman_smoother as kalman_smoother
from .system import LinearSystem as LinearSystem
