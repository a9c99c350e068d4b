"""What the numbers in a served map mean.

0 is padding or background, and is never pasted. Plain superpixels run from 1 to below
`FIRST_RANKED`. A cache with attention numbers them from `FIRST_RANKED` up to int16's limit, each
with a number of its own that rises with its mean attention. So attention goes wherever a map goes:
through a loader, a flip or a crop, and on to any device.
"""

FIRST_RANKED = 2**14
