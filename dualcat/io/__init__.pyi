from .checkers.model import NamedModel as NamedModel
from .files import load_model as load_model
from .files import load_table as load_table
from .simulators.explore import Exploration as Exploration
from .simulators.rollouts import Simulation as Simulation
from .tables.logs import Log as Log
from .tables.transitions import Table as Table
