from .checkers.model import NamedModel as NamedModel
from .files import load_model as load_model
from .files import load_table as load_table
from .logs.estimate import Estimate as Estimate
from .logs.log import Log as Log
from .simulators.explore import Exploration as Exploration
from .simulators.rollouts import Simulation as Simulation
from .tables.transitions import Table as Table
