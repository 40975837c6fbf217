"""All that reads the pickles and JSON of earlier releases.

Each module registers its upgrades when it is imported, and the rest of the package
knows today's state only. Modules that need torch import it inside their functions.
"""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
