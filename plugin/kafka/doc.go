// Package kafka adds the cdc_kafka output.
package kafka
