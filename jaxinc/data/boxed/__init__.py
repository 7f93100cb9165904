"""A reader for each format of annotation files. `jaxinc.data.formats` chooses among them."""
