"""The HTTP server of `targi serve`: review pages and a JSON API, backed by one `Predictor`."""
