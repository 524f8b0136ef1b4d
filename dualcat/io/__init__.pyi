from .files import load_table as load_table
from .tables.logs import Log as Log
from .tables.transitions import Table as Table
