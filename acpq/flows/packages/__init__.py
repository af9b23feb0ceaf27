"""The packages that a flow's file declares in a PEP 723 block, and their virtual environment."""
