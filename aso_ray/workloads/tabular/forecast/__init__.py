"""From a regressor's prediction to a forecast: by series and season, with its uncertainty."""
