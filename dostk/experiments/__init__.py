"""The papers' experiments, one per module. Run them with ``dostk reproduce``.

Each has ``run(study)``, which returns the rows of its table and the axes of its figure.
"""
