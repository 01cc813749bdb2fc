// Package s3 adds the cdc_s3 output.
package s3
