"""Tests of case-control traits, by logistic regression and logistic mixed models."""
