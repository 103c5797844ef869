"""The log, the view and the object store: three interfaces, their adapters, and the formats kept in them."""
