"""The compiled CPU core: formulas, binning, growers, the CPU engine and prediction."""
