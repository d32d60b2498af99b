from .information import fisher_information as fisher_information
from .jeffreys import jeffreys_prior as jeffreys_prior
from .terms import register as register
