//! Runs the real front and handlers over a faulty store and transport.
