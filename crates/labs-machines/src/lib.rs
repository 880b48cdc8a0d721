//! Makes and removes lab machines: pods, Terraform and external provisioners.
