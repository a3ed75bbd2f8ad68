package api

import "testing"

func TestClientFollowsTheServersPinsButNeverReturnsToARetiredOne(t *testing.T) {
	a, b, c := Pin{1}, Pin{2}, Pin{3}
	single := Pins{Signing: a, Served: []Pin{a}, First: a}
	staged := Pins{Signing: a, Served: []Pin{a, b}, First: a}
	promoted := Pins{Signing: b, Served: []Pin{b, a}, First: a}
	retired := Pins{Signing: b, Served: []Pin{b}, Former: []Pin{a}, First: a}

	for name, test := range map[string]struct{ has, told, want Pins }{
		"stage":                    {OnlyPin(a), staged, staged},
		"promote":                  {staged, promoted, promoted},
		"retire":                   {promoted, retired, retired},
		"a missed promote":         {staged, retired, retired},
		"abort":                    {staged, single, single},
		"an older server":          {staged, Pins{}, staged},
		"a restore before retire":  {promoted, single, single},
		"a restore to the stage":   {retired, staged, retired},
		"only a retired pin":       {retired, single, retired},
		"a signing pin not served": {staged, Pins{Signing: c, Served: []Pin{a}}, staged},
		"too many pins":            {staged, Pins{Signing: c, Served: []Pin{c, {4}, {5}, {6}, {7}}}, staged},
		"another first pin":        {single, Pins{Signing: a, Served: []Pin{a}, First: c}, single},
	} {
		if got := test.has.Update(test.told); !got.Equal(test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
