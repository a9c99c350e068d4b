"""The sizes past which input is refused."""

MAX_SOURCE_PIXELS = 150_000_000
MAX_CANVAS = 2048
MAX_SLIC_PIXELS = 4096 * 4096
MAX_SLIC_SIDE = 65_535  # as in JPEG; the kernel holds positions in float32
MAX_Q = 5000  # keeps every label within int16, whatever the image
MAX_TABLE_ROWS = 50_000_000
MAX_TEXT_TABLE_BYTES = 4_000_000_000
MAX_CLASS_NUMBER = 999_999  # a larger label in a table or a shard is a class's name
