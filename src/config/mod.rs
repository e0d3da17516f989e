//! The configuration file: reading it, checking it, and printing the settings in force.
