"""The HDF5 format, and the only use of h5py. docs/format.md describes the file."""
