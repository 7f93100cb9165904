"""Readers, the records that they make, streams of exposures, and augmentation."""
