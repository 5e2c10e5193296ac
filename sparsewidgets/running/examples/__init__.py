"""From texts, tables and pictures to batches for calibration, and a metric on examples that are held out."""
