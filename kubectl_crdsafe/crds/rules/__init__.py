"""The rules about a CRD itself. They are pure, and look at no object: `harm` weighs them against those."""
