"""The data that lrkit stores, as typed values. Nothing here needs torch."""
