from .files import load_table as load_table
from .logs import Log as Log
from .transitions import Table as Table
