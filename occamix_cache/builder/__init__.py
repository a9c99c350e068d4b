"""Sources, through SLIC, into the store, on joblib. No torch."""
