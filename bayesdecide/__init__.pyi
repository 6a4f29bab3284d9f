from .core.errors import LimitError as LimitError
from .core.errors import UnfamiliarWarning as UnfamiliarWarning
