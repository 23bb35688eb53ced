"""Pure: normalise and compare CRDs, and treat an object as the API server would."""
