"""What is known of Helm: charts, renders, release records, and how a plan goes around a run of Helm."""
