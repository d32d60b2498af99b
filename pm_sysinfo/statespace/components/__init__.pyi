from .structural import Cycle as Cycle
from .structural import Level as Level
from .structural import Noise as Noise
from .structural import Seasonal as Seasonal
from .structural import Trend as Trend
