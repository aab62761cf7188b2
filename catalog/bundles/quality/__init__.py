"""A bundle's verdicts, summed up from what `check` found. `catalog.quality` judges the rows."""
