from .arm import Reacher as Reacher
from .discretise import Axis as Axis
from .discretise import Discretiser as Discretiser
from .grid import Grid as Grid
from .grid import gridworld as gridworld
from .random import garnet as garnet
from .rooms import FourRoom as FourRoom
