package selector

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Databases is the list of names in `databases`. It is empty if that is not set.
type Databases []databaseName

type databaseName struct {
	text string
	glob glob
}

// NewDatabases takes names as they are, without brackets. * stands for any text.
func NewDatabases(names []string) (databases Databases, err error) {
	for _, name := range names {
		name = strings.ToValidUTF8(strings.TrimSpace(name), "\uFFFD")
		if name == "" || len(name) > maxPatternBytes {
			return nil, errors.New("an entry is empty or too long; write a database's name, in which * stands for any text")
		}
		databases = append(databases, databaseName{name, newGlob(name)})
	}
	return databases, nil
}

// Pick returns the matches in order, as the server spells them. Wildcards ignore case, and never match one of `other`.
// It also explains each whole name that is not there, and that nothing is.
func (d Databases) Pick(user, other []string) (picked, missing []string) {
	all := slices.Concat(user, other)
	var texts []string
	for _, entry := range d {
		texts = append(texts, entry.text)
		isWildcard, candidates := strings.Contains(entry.text, "*"), all
		if isWildcard {
			candidates = user
		}
		before, exactCase := len(picked), !isWildcard && slices.Contains(all, entry.text)
		for _, name := range candidates {
			if entry.glob.matches(name, exactCase) {
				picked = append(picked, name)
			}
		}
		if len(picked) == before && !isWildcard {
			missing = append(missing, fmt.Sprintf("The database %q does not exist, or the login cannot see it. %s", entry.text, listingRemedy))
		}
	}
	if picked == nil && missing == nil {
		missing = []string{fmt.Sprintf("No database matches %s. %s", strings.Join(texts, ", "), listingRemedy)}
	}
	slices.Sort(picked)
	return slices.Compact(picked), missing
}

const listingRemedy = "Check the name, and that the login has VIEW ANY DATABASE. On Azure SQL Database, connection_string must name master."
