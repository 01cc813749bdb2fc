USE [tenant_a];
