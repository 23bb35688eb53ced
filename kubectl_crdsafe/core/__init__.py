"""What every command uses: plans and findings, the runner, the safety net and the reports."""
