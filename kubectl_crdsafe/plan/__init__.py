"""Pure: what was gathered becomes findings and ordered steps."""
