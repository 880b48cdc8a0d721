//! Serves the sources that send pods here through PodChaperons.
