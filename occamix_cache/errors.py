"""What the package raises and warns when it is given something that it cannot use."""


class OcCaMixError(ValueError):
    """Bad input. The message says what was expected, what was found and what to do."""


class UnreadableImageError(OcCaMixError):
    """One image of a dataset cannot be decoded."""


class MissingSplitError(OcCaMixError):
    """A dataset has no split of that name."""


class DamagedCacheError(OcCaMixError):
    """Part of a cache fails its checksum."""


class CacheMissError(OcCaMixError):
    """A view cannot be served from the cache, and `on_miss="error"` was asked for."""


class CacheMissWarning(UserWarning):
    """A view is segmented live as the cache cannot serve it, or the cache fits it poorly."""
