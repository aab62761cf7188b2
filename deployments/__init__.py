"""Settings, schedules, servers, work pools and alerts."""
